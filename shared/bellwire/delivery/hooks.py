"""The extension points of a queue's two transactions."""

from collections.abc import Iterable

from sqlalchemy import Connection

from bellwire.channels.models import Delivery, DeliveryDecision

DecidedDelivery = tuple[Delivery, DeliveryDecision]

# For a delivery that needs a row that another transaction has locked.
RETRY_AFTER_LOCK = DeliveryDecision("pending", delay_seconds=0.25)


class DeliveryHooks:
    """Each method does nothing unless a subclass overrides them."""

    def after_claim(self, db: Connection, batch: list[Delivery]) -> None:
        """Run in the claim's transaction. `batch` is not empty."""

    def before_save(self, db: Connection, decided: list[DecidedDelivery]) -> Iterable[str]:
        """Lock what `after_save` needs, without waiting. Return the ids of the deliveries that must wait."""
        return ()

    def after_save(self, db: Connection, saved: list[DecidedDelivery]) -> None:
        """Run in the save's transaction, with the deliveries whose claim was still valid."""
