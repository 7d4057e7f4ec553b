-- name: reschedule_deferred
-- Undoes each deferral whose user has changed their quiet hours or time zone since the claim. A later
-- change waits for this share lock and then finds the deferred rows itself. A change in progress holds
-- the user's row, which is skipped and therefore counts as changed.
update bellwire.deliveries set next_attempt_at = bellwire.now()
where queue = :queue and notification_id = any (array(
    select id from json_to_recordset(cast(:rows as json)) as claimed (
        id bigint, user_id text, time_zone text, quiet_hours time[])
    where not exists (
        select from bellwire.users u
        where u.user_id = claimed.user_id and u.time_zone = claimed.time_zone
          and array[quiet_start, quiet_end] = claimed.quiet_hours
        for share skip locked)))
