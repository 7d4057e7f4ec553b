from bellwire.db.engine import create_database_engine


def query_scalar(url, query="select 1"):
    """Run `query` on a new engine for `url`, and return the first value, if any."""
    engine = create_database_engine(url)
    try:
        with engine.begin() as db:
            result = db.exec_driver_sql(query)
            return result.scalar() if result.returns_rows else None
    finally:
        engine.dispose()
