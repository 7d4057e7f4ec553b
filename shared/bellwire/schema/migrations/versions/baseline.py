"""The first schema: the files of ../baseline, in order."""

from pathlib import Path

from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    for file in sorted((Path(__file__).parents[1] / "baseline").glob("*.sql")):
        op.get_bind().exec_driver_sql(file.read_text(encoding="utf-8"))
