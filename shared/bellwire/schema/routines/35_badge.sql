-- The time since which a push can have counted one of the items `_ids` in its badge. An item takes over the
-- count of the unread items that it replaced, so those are included, back to the last read or cancellation.
create or replace function bellwire.get_unread_since(_ids bigint[]) returns table (unread_since timestamptz)
language sql stable parallel safe
begin atomic
    select min(least(item.due_at, (
        select min(due_at) from (
            select due_at, bool_or(is_cleared) over (order by id desc) as is_cleared from (
                select id, due_at,
                       type is null or seen_at is not null or read_at is not null or (
                           select true from bellwire.find_read_markers(item.thread, n.id) limit 1) is true as is_cleared
                -- Unlike equality, the range keeps `thread` in the order, so that only its index can serve it.
                from bellwire.notifications n where thread between item.thread and item.thread and (id < item.id) is true
                order by thread desc, id desc limit 20) older) replaced
        where not is_cleared)))
    from (select id, thread, due_at from bellwire.notifications where id = any (_ids) offset 0) item;
end;
