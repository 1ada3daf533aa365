#!/bin/sh
echo "migrating $members"
