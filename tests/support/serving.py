"""Lets a stand-in server run in a thread for the length of a `with` block."""

import threading


class InBackground:
    """For a `socketserver` server, and before it among the bases."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
