-- name: get_sequence_position
-- Allocating an id locks the sequence until the transaction ends. A snapshot is not sufficient: it omits a
-- transaction that has allocated an id but has not written yet.
-- The locks must be read after the sequence.
select max_id, bellwire.now() as now, case when max_id > :previous_max_id or :has_open_writers then array(
    select case when pid is null then 'prepared' else virtualtransaction end from pg_locks
    where relation = cast('bellwire.notifications_id_seq' as regclass) and mode = 'RowExclusiveLock'
      and database = (select oid from pg_database where datname = current_database())) end as writers
from (select last_value - cast(not is_called as integer) as max_id
      from bellwire.notifications_id_seq offset 0) allocated

-- name: list_preexisting_ids
select user_id, array_to_string(array(
    select id from bellwire.notifications where user_id = requested.user_id and id <= :max_id
    union all select id from bellwire.changes where user_id = requested.user_id and id <= :max_id), ' ') as ids
from unnest(cast(:users as text[])) as requested (user_id)

-- name: read_changes
-- One statement, so that each id is either a row or a gap. The id after a range terminates its last gap.
with id_ranges as (
    select * from unnest(cast(:first_ids as bigint[]), cast(:last_ids as bigint[]))
        with ordinality as s (first, last, range_number)
), gaps as (
    select range_number, previous_id + 1 as first, id - 1 as last from id_ranges, lateral (
        select id, lag(id, 1, first - 1) over (order by id) as previous_id from (
            select id from bellwire.notifications where id between first and last
            union all select id from bellwire.changes where id between first and last
            union all select last + 1) visible_ids) id_pairs
    where :track_gaps and id > previous_id + 1
), change_rows as (
    select n.* from id_ranges, lateral (
        select id, user_id, subject, type is not null as is_new, false as became_due from bellwire.notifications
        where id between first and last and (due_at = created_at or due_at <= :now)
          and (in_inbox or thread is not null)
        union all
        select id, user_id, subject, false, false from bellwire.changes where id between first and last
        offset 0) n
    union all
    (select id, user_id, subject, true, true from bellwire.notifications
     where not is_retained and due_at > :since and due_at <= :now and due_at > created_at and (in_inbox or thread is not null)
     offset 0)
)
select (select json_agg(json_build_array(range_number, first, last)) from (select * from gaps limit :limit) g) as gaps,
       (select json_agg(json_build_array(id, user_id, left(subject, 40), is_new, became_due)) from (
            select * from change_rows where (user_id in (select unnest(cast(:users as text[])))) is true
            limit :limit) f) as change_rows
