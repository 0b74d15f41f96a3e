"""The secrets that keep the machine's other users out of the labelling page."""

import secrets

from fastapi import HTTPException
from fastapi.responses import RedirectResponse

TICKET_ROUTE = "/open"


class PageTokens:
    """The `token` that the page sends with every request, and a `ticket` that is exchanged for it once.

    A browser is started with the ticket, because other users can read a program's arguments.
    """

    def __init__(self) -> None:
        self.token = secrets.token_hex(16)
        self._ticket = secrets.token_hex(16)
        self._is_ticket_used = False

    @property
    def page_path(self) -> str:
        """The page's address on its server. A browser sends what follows the # to no server."""
        return f"/#{self.token}"

    @property
    def ticket_path(self) -> str:
        return f"{TICKET_ROUTE}?ticket={self._ticket}"

    async def redeem(self, ticket: str) -> RedirectResponse:
        """Lead the first request that has the ticket to the page."""
        if self._is_ticket_used or not secrets.compare_digest(ticket.encode(), self._ticket.encode()):
            raise HTTPException(403, "This address works only once. Open the one that `vda label` has printed.")
        self._is_ticket_used = True
        return RedirectResponse(self.page_path)
