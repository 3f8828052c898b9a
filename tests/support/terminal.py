import threading
import time

from ptyprocess import PtyProcess

from support.waiting import until


class Terminal:
    """A program on a pty."""

    def __init__(self, command, **options):
        self.screen = ""
        self._process = PtyProcess.spawn(command, dimensions=(50, 400), **options)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            print(self.screen[-6000:])
        self._process.terminate(force=True)
        self._reader.join()
        self._process.close()

    def wait_for(self, text, start=0):
        until(lambda: text in self.screen[start:], 120)

    def type(self, line, then):
        """Waits until `then` is on the screen or, if it is a function, true."""
        start = len(self.screen)
        self._process.write(line.encode())
        time.sleep(0.2)  # a line end that comes sooner is taken for part of a paste
        self._process.write(b"\r")
        if callable(then):
            until(then, 120)
        else:
            self.wait_for(then, start)

    def undo(self, command, message):
        """Hermes puts the undone message back in the prompt, after it has reported."""
        start = len(self.screen)
        self.type(command, lambda: message in self.screen[start:].partition("remaining in")[2])
        # Ctrl-A, Ctrl-K. While Hermes prints, the terminal itself would swallow a Ctrl-U.
        self._process.write(b"\x01\x0b")

    def has_ended(self):
        return not self._reader.is_alive()

    def _read(self):
        try:
            while True:
                self.screen += self._process.read(65536).decode(errors="replace")
        except EOFError:
            return
