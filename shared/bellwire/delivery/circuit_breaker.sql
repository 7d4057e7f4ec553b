-- name: pause_queue
-- A pause that follows another is twice as long. Workers that fail during the same pause share it.
insert into bellwire.queue_pauses as previous (queue, backoff_seconds, paused_until)
values (:queue, :min_seconds,
        bellwire.now() + make_interval(secs => greatest(cast(:min_seconds as float8), :retry_after)))
on conflict (queue) do update set (backoff_seconds, paused_until) = (
    select seconds, greatest(
        excluded.paused_until, previous.paused_until,
        case when previous.paused_until <= bellwire.now() then bellwire.now() + make_interval(secs => seconds) end)
    from (select case when previous.paused_until > bellwire.now() then previous.backoff_seconds
                      when previous.paused_until > bellwire.now() - make_interval(secs => :max_seconds)
                          then least(previous.backoff_seconds * 2, :max_seconds)
                      else excluded.backoff_seconds end as seconds) backoff)
