-- name: create_steps_table
create table steps (step_index integer primary key)

-- name: register_devices
select count(bellwire.register_device(value, key, case when key ~ '1$' then 'ios' else 'android' end))
from json_each_text(cast(:owners as json))

-- name: count_backlog
select count(*) from bellwire.deliveries where status = 'pending' and queue = 'push.normal'

-- name: begin_step
-- Makes the step idempotent: a commit whose acknowledgement was lost is retried.
insert into steps values (:index) on conflict do nothing returning true

-- name: transfer_token
select bellwire.register_device(:new_owner, :token, 'android')

-- name: insert_notifications
select count(bellwire.notify(user_id, type, jsonb_build_object('label', label), label))
from json_to_recordset(cast(:items as json)) as item (label text, user_id text, type text)

-- name: insert_entries
insert into bellwire.entries (user_id, kind, title, job, source, series, due_at, tzdata)
select user_id, case when job is null then type else 'job' end, label, job, 'api', :series, :due_at, :tzdata
from json_to_recordset(cast(:items as json)) as item (label text, user_id text, type text),
     lateral (select case when type <> 'reminder' then
         jsonb_build_object('name', type, 'args', jsonb_build_object('label', label)) end as job) job_spec
