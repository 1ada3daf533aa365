"""Ends process 1, and with it all others. The supervisor starts the stand-in again."""

import os
import signal

if __name__ == "__main__":
    os.kill(1, signal.SIGTERM)
