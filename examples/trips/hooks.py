"""The trips app's webhook handlers: one for a job and one for prompts.

Run `python hooks.py` in this directory, while `bellwire dev` is running.
"""

import json
from pathlib import Path

from flask import Flask, abort, g, request
from sqlalchemy import Engine, create_engine, make_url, text
from standardwebhooks import Webhook, WebhookVerificationError

RESCAN = """
update imports set status = 'queued', error = null, scan = scan + 1, rescanned_by = :call_id
where trip_id = :trip_id and status = 'failed' and rescanned_by is distinct from :call_id
"""
COUNT_IMPORTS = """
select trips.id, name, count(*) filter (where status = 'ready') as ready,
       count(*) filter (where status in ('queued', 'scanning')) as waiting,
       count(*) filter (where status = 'failed') as failed
from trips left join imports on trip_id = trips.id
where trips.user_id = :user_id group by trips.id order by trips.id
"""


def create_app(engine: Engine, webhook_secret: str) -> Flask:
    app = Flask("trips")
    app.config["MAX_CONTENT_LENGTH"] = 100_000
    webhook = Webhook(webhook_secret)

    @app.before_request
    def verify_signature() -> None:
        try:
            g.call = webhook.verify(request.get_data(), dict(request.headers))
        except WebhookVerificationError:
            abort(401)

    @app.post("/hooks/rescan")
    def rescan_trip() -> dict[str, str]:
        """Requeue the trip's failed imports. Each row stores the webhook-id, so a retry is idempotent."""
        parameters = {
            "trip_id": g.call["job"]["args"]["trip_id"],
            "user_id": g.call["user_id"],
            "call_id": request.headers["webhook-id"],
        }
        with engine.begin() as db:
            # Bellwire authenticates the user and validates the argument's type. The app checks ownership.
            name = db.scalar(
                text("select name from trips where id = :trip_id and user_id = :user_id"), parameters
            )
            if name is None:
                abort(404)
            db.execute(text(RESCAN), parameters)
            queued_count = db.scalar(
                text("select count(*) from imports where rescanned_by = :call_id"), parameters
            )
        noun = "reel" if queued_count == 1 else "reels"
        return {
            "summary": f"{name}: {queued_count} {noun} queued for another scan",
            "link": f"/trips/{parameters['trip_id']}",
        }

    @app.post("/hooks/assistant")
    def answer_prompt() -> dict[str, str]:
        """Count the reels of the trips named in the question, or of all trips. No model is called."""
        with engine.connect() as db:
            trips = db.execute(text(COUNT_IMPORTS), {"user_id": g.call["user_id"]}).all()
        question = g.call["message"].casefold()
        trips = [trip for trip in trips if trip.name.casefold() in question] or trips
        lines = [f"{t.name}: {t.ready} to review, {t.waiting} waiting, {t.failed} failed." for t in trips]
        return {
            "summary": " ".join(lines) or "You have no trips yet.",
            "link": f"/trips/{trips[0].id}" if len(trips) == 1 else "/trips",
        }

    return app


if __name__ == "__main__":
    dev_settings = json.loads(Path(".bellwire/dev.json").read_bytes())
    database = create_engine(make_url(dev_settings["database_url"]).set(drivername="postgresql+pg8000"))
    create_app(database, dev_settings["webhook_secret"]).run("127.0.0.1", 8090)
