"""The `status`, `explain` and `replay` commands."""

from typing import Annotated

import typer

from bellwire_cli.options import DATA_DIR, DatabaseUrl, DataDir

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the API response as JSON.")]


def show_status(
    hours: Annotated[
        int, typer.Option(metavar="N", min=1, max=720, help="The period to count, in hours.")
    ] = 24,
    as_json: JsonFlag = False,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = DATA_DIR,
) -> None:
    """Show the backlog, the last tick, dead letters and what was sent."""
    from bellwire.app.commands import operations
    from bellwire_cli import formatting
    from bellwire_cli.database import open_context

    with open_context(database_url, data_dir) as context, formatting.show_spinner("Counting"):
        status, activity = operations.get_status(context), operations.get_activity(context, hours)
    json_value = status.model_dump() | {"activity": activity.model_dump()}
    formatting.print_report(
        formatting.format_status(status, activity, hours), json_value if as_json else None
    )


def explain_delivery(
    user_id: Annotated[str | None, typer.Argument(metavar="USER", help="The recipient.")] = None,
    notification_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="One notification, instead of a user.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", help="The number of recent notifications.")] = 20,
    as_json: JsonFlag = False,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = DATA_DIR,
) -> None:
    """Explain why notifications were or were not delivered."""
    from bellwire.app.commands import operations
    from bellwire.operations import explain
    from bellwire_cli import formatting
    from bellwire_cli.database import open_context

    query = formatting.validate_options(
        explain.ExplainQuery, user_id=user_id, notification_id=notification_id, limit=limit
    )
    with open_context(database_url, data_dir) as context:
        result = operations.explain_delivery(context, query)
    formatting.print_report(formatting.format_explanation(result), result.model_dump() if as_json else None)


def replay_dead_letters(
    type: Annotated[str | None, typer.Option(metavar="NAME", help="Only this type.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only this user's.")] = None,
    channel: Annotated[str | None, typer.Option(metavar="NAME", help="Only this channel or queue.")] = None,
    error: Annotated[str | None, typer.Option(metavar="TEXT", help="Only errors that contain this.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Only failures since: 2h, or 2030-05-14T09:00Z.")
    ] = None,
    ids: Annotated[
        list[str] | None, typer.Option("--id", metavar="ID", help="Only this notification. Repeatable.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count without replaying.")] = False,
    as_json: JsonFlag = False,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = DATA_DIR,
) -> None:
    """Requeue dead letters, except stale ones."""
    from bellwire.app.commands import operations
    from bellwire.operations import dead_letters
    from bellwire_cli import formatting
    from bellwire_cli.database import open_context

    filters = formatting.validate_options(
        dead_letters.DeadLetterFilter,
        type=type,
        user_id=user,
        channel=channel,
        error=error,
        since=since,
        ids=ids,
    )
    with open_context(database_url, data_dir) as context, formatting.show_spinner("Searching") as spinner:
        result = operations.replay_dead_letters(
            context,
            filters,
            dry_run=dry_run,
            on_progress=lambda totals: spinner.update(f"{totals.matched:,} dead letters so far"),
        )
    formatting.print_report(formatting.format_replay_result(result), result.model_dump() if as_json else None)
