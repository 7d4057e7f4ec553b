-- name: acquire_slot
insert into bellwire.worker_slots as previous (queue, slot_index, worker_id, lease_expires_at)
select :queue, free.slot_index, :worker_id, statement_timestamp() + make_interval(secs => :lease_seconds)
from generate_series(1, cast(:slot_count as integer)) as free (slot_index)
where not exists (
    select from bellwire.worker_slots s
    where s.queue = :queue and s.slot_index = free.slot_index and lease_expires_at > statement_timestamp())
order by random() limit 1
on conflict (queue, slot_index) do update
set worker_id = excluded.worker_id, lease_expires_at = excluded.lease_expires_at
where previous.lease_expires_at <= statement_timestamp()
returning slot_index

-- name: release_slot
delete from bellwire.worker_slots where queue = :queue and worker_id = :worker_id
