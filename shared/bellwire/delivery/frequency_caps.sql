-- name: create_counters
-- This waits only for another worker's insert, and every worker inserts in the same order. The existence
-- test keeps it from waiting for a row that an open forget_user() has deleted.
insert into bellwire.frequency_counters (user_id, type, channel)
select distinct user_id, type, cast(:channel as text)
from json_to_recordset(cast(:keys as json)) as keys (user_id text, type text)
where (select true from bellwire.frequency_counters c
       where c.user_id = keys.user_id and c.type = keys.type and c.channel = :channel) is null
order by user_id, type
on conflict do nothing

-- name: lock_counters
select cast(json_agg(json_build_array(user_id, type, c.sent_times)) as text)
from (select distinct * from json_to_recordset(cast(:keys as json)) as keys (user_id text, type text)) keys, lateral (
    select sent_times from bellwire.frequency_counters c
    where c.user_id = keys.user_id and c.type = keys.type and c.channel = :channel for no key update skip locked) c

-- name: save_counters
-- The worker holds these rows, so the insert always takes its index-driven update path.
insert into bellwire.frequency_counters (user_id, type, channel, sent_times)
select user_id, type, :channel, sent_times
from json_to_recordset(cast(:rows as json)) as input (user_id text, type text, sent_times jsonb)
on conflict (user_id, type, channel) do update set sent_times = excluded.sent_times, updated_at = excluded.updated_at
