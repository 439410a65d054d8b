"""The little that we keep of each API object, so that thousands of jobs fit in memory."""
