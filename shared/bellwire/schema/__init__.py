"""Installation and upgrade of the database schema."""
