-- name: lock_following_entries
select cast(json_agg(json_build_array(id, header, due_local)) as text) from (
    select id, substr(series, 1, :header_length) as header, due_local from bellwire.entries
    where user_id = :user_id and upcoming and status = 'scheduled' and follow_user
    for no key update
) following_entries;

-- name: update_timezones
update bellwire.entries e
set version = version + 1, series = u.header || substr(e.series, :header_length + 1),
    due_at = coalesce(u.due_at, e.due_at), tzdata = :tzdata, retry_at = null,
    timezone_changed_at = case when e.due_at > bellwire.now() or e.timezone_changed_at >= e.due_at then bellwire.now() end
from json_to_recordset(cast(:updates as json)) as u (id bigint, header text, due_at timestamptz)
where e.id = u.id;
