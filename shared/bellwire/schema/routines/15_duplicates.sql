-- Dedupe keys. notify() inserts nothing if it sees a notification with the same user, type and key. It
-- cannot see a concurrent transaction's row and must not wait for it, so both rows can commit. They are
-- then duplicates of each other: the inbox shows the one with the best rank, and the first worker to claim
-- either one deletes the others before anything is sent.

create or replace function bellwire.get_dedupe_period() returns interval language sql immutable parallel safe
return interval '720 hours';

-- The parameters are columns and not a row, so that the unread count can use an index-only scan.
create or replace function bellwire.find_duplicates(
    _id bigint, _dedupe bytea, _type text, _created_at timestamptz, _due_at timestamptz
) returns table (id bigint) language sql stable parallel safe
begin atomic
    select other.id from bellwire.notifications other
    where other.dedupe = _dedupe and other.type = _type and other.id <> _id
      and other.due_at > _created_at - bellwire.get_dedupe_period()
      and _due_at > other.created_at - bellwire.get_dedupe_period();
end;

-- The lowest rank wins: first a row that a worker has handled, then one that the user has seen, then the oldest.
create or replace function bellwire.get_duplicate_rank(_id bigint) returns bigint[]
language sql stable parallel safe set enable_seqscan = off
return (
    select array[
        cast(not coalesce(
            (select bool_or(status <> 'pending' or attempts > 0 or outcomes <> '{}' is true)
             from bellwire.deliveries where notification_id = n.id),
            -- Its deliveries have been pruned, unless its type has none.
            (select queues <> '{}' from bellwire.types where name = n.type)) as integer),
        cast(n.seen_at is null and n.read_at is null as integer),
        n.id]
    from bellwire.notifications n where n.id = _id);

-- The duplicates that take precedence over a notification.
create or replace function bellwire.find_preferred_duplicates(
    _id bigint, _dedupe bytea, _type text, _created_at timestamptz, _due_at timestamptz
) returns table (id bigint) language sql stable parallel safe
begin atomic
    select other.id from bellwire.find_duplicates(_id, _dedupe, _type, _created_at, _due_at) other
    where bellwire.get_duplicate_rank(other.id) < bellwire.get_duplicate_rank(_id);
end;

-- Deletes all but the best of a notification and its duplicates. It never waits: if another transaction
-- holds one of their rows, it changes nothing and returns false.
create or replace function bellwire.delete_duplicates(_id bigint) returns boolean language plpgsql as $$
declare
    _ids bigint[] := _id || array(
        select other.id from bellwire.notifications n,
            bellwire.find_duplicates(n.id, n.dedupe, n.type, n.created_at, n.due_at) other
        where n.id = _id);
begin
    if (select count(*) from (select from bellwire.deliveries where notification_id = any (_ids) for update skip locked) d)
         < (select count(*) from bellwire.deliveries where notification_id = any (_ids))
       or (select count(*) from (select from bellwire.notifications where id = any (_ids) for update skip locked) n)
         < (select count(*) from bellwire.notifications where id = any (_ids)) then
        return false;
    end if;
    _ids := array(select id from unnest(_ids) id order by bellwire.get_duplicate_rank(id) offset 1);
    -- `= any` of an empty array implies every partial index's predicate, so the planner could scan a whole one.
    if _ids <> '{}' then
        delete from bellwire.deliveries where notification_id = any (_ids);
        delete from bellwire.notifications where id = any (_ids);
    end if;
    return true;
end $$;
