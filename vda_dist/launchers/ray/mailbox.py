"""The actor between the workers and the driver. It has a module of its own to start fast."""


class Mailbox:
    def __init__(self) -> None:
        self._messages: list[object] = []
        self._stop = False

    def put(self, message: object) -> bool:
        """Queue a message, and return whether the workers are to save and stop.

        An actor keeps the order of each caller's messages.
        """
        self._messages.append(message)
        return self._stop

    def take(self, stop: bool) -> list[object]:
        """Return the queued messages and empty the queue. `stop` is the answer that `put` gives from now on."""
        messages = self._messages
        self._messages = []
        self._stop = stop
        return messages
