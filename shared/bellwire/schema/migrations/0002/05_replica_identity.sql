-- A published table without a replica identity rejects updates and deletes, so this precedes the revision's own.
-- The table cannot have a primary key: concurrent mark_read() calls would wait for each other on it.
alter table bellwire.read_marks replica identity full;
