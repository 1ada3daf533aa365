cloud::poll_seconds: 5
