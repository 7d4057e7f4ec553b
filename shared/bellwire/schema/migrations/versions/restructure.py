"""The second schema: the files of ../0002, in order."""

from pathlib import Path

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for file in sorted((Path(__file__).parents[1] / revision).glob("*.sql")):
        op.get_bind().exec_driver_sql(file.read_text(encoding="utf-8"))
