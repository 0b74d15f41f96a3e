"""The actor that carries events from workers to the driver. It has a module of its own to start fast."""


class Mailbox:
    def __init__(self) -> None:
        self._messages: list[object] = []

    def put(self, message: object) -> None:
        self._messages.append(message)

    def take(self) -> list[object]:
        messages, self._messages = self._messages, []
        return messages

    def flush(self) -> None:
        """Returns once the caller's earlier messages have arrived, as an actor keeps each caller's order."""
