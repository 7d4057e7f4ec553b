-- cancel() and mark_read() calls that block on this migration refer to functions by OID, so those functions
-- are renamed and not dropped.
alter function bellwire.fingerprint rename to hash_user_key;
alter function bellwire.fault_in rename to get_data_error;
alter function bellwire.fault_in_id rename to get_user_id_error;
alter function bellwire.relay_sleeps rename to is_relay_idle;
alter function bellwire.marks_on rename to find_read_markers;
alter function bellwire.lower_badge rename to enqueue_badge_update;
alter function bellwire.entry_subject rename to build_entry_subject;
alter function bellwire.stamp rename to format_timestamp;
drop function bellwire.enqueue, bellwire.refuse;

-- A notify() call that blocks on this migration resumes with its revision 0001 body, which looks up these
-- functions, `types` and `notifications.dedupe` by name. The next release's revision can drop the functions.
create function bellwire.fingerprint(text, text) returns bytea language plpgsql
as 'begin return bellwire.hash_user_key($1, $2); end';
create function bellwire.fault_in(jsonb) returns text language plpgsql
as 'begin return bellwire.get_data_error($1); end';
create function bellwire.fault_in_id(text) returns text language plpgsql
as 'begin return bellwire.get_user_id_error($1); end';
create function bellwire.refuse(text, bellwire.types, text) returns bigint language plpgsql
as 'begin return bellwire.record_rejection($1, $2, $3); end';
create function bellwire.enqueue(text, bellwire.types, jsonb, bytea, text, timestamptz, timestamptz)
returns bigint language plpgsql
as 'begin
    return case when not exists (select from bellwire.notifications where dedupe = $4 and type = $2.name)
                then bellwire.enqueue_notification($1, $2, $3, $4, $5, $6, $7) end;
end';

-- This placeholder releases the view's dependency on successors(). The routines then redefine the view.
create or replace view bellwire.inbox as
select id, user_id, type, subject, thread, data, created_at, due_at, false as unread from bellwire.notifications;
drop function bellwire.withdrawal, bellwire.successors;

alter table bellwire.types rename lanes to queues;
alter table bellwire.endpoints rename to job_endpoints;

alter table bellwire.read_marks rename to read_markers;
alter index bellwire.read_marks_by_thread rename to read_markers_by_thread;

alter table bellwire.deliveries rename lane to queue;
alter table bellwire.deliveries rename claim to claim_token;
alter table bellwire.deliveries rename lease_until to lease_expires_at;
alter index bellwire.deliveries_waiting rename to deliveries_pending;

-- `reason` is the code for which a delivery was skipped or deferred. `error` is only ever a message.
alter table bellwire.deliveries add reason text;
update bellwire.deliveries set reason = error, error = null
where status in ('pending', 'skipped') and error in (
    'cancelled', 'replaced', 'read', 'expired', 'muted', 'capped', 'digest', 'empty digest', 'no address',
    'no devices', 'quiet hours', 'email delay');

-- `options` holds whatever the provider needs besides the token.
alter table bellwire.devices add provider text not null default 'fcm', add options jsonb;

alter table bellwire.seats rename to worker_slots;
alter table bellwire.worker_slots rename lane to queue;
alter table bellwire.worker_slots rename seat to slot_index;
alter table bellwire.worker_slots rename holder to worker_id;
alter table bellwire.worker_slots rename held_until to lease_expires_at;

alter table bellwire.pauses rename to queue_pauses;
alter table bellwire.queue_pauses rename lane to queue;
alter table bellwire.queue_pauses rename until to paused_until;
alter table bellwire.queue_pauses rename seconds to backoff_seconds;

create table bellwire.rate_limits (
    provider text collate "C" primary key,
    next_available_at timestamptz not null  -- Real time
);
insert into bellwire.rate_limits select 'fcm', spent_until from bellwire.pace;
drop table bellwire.pace;

alter table bellwire.tallies rename to frequency_counters;
alter table bellwire.frequency_counters rename counted to sent_times;
alter table bellwire.frequency_counters rename touched_at to updated_at;
alter index bellwire.tallies_by_age rename to frequency_counters_by_age;

alter table bellwire.idempotency rename to idempotency_keys;
alter table bellwire.idempotency_keys rename by_service to is_service_caller;
alter table bellwire.idempotency_keys rename fingerprint to request_hash;
alter table bellwire.idempotency_keys rename answer to response;
alter index bellwire.idempotency_by_age rename to idempotency_keys_by_age;

alter table bellwire.last_tick rename to maintenance_state;
alter table bellwire.maintenance_state rename only_row to is_singleton;
alter table bellwire.maintenance_state rename at to last_run_at;
alter table bellwire.maintenance_state rename flagged_until to replaced_watermark;

alter table bellwire.entries rename wake_at to next_run_at;
alter table bellwire.entries rename held_until to retry_at;
alter table bellwire.entries rename listed_at to sort_at;
alter table bellwire.entries rename moved_at to timezone_changed_at;
alter index bellwire.entries_by_wake rename to entries_by_next_run;

-- One row of enqueue_notifications().
create type bellwire.new_notification as (
    user_id text, type text, data jsonb, subject text, thread bytea, due_at timestamptz,
    expires_at timestamptz, queue text
);

-- Give the constraints of renamed tables and columns the names that Postgres would now generate.
do $$
declare
    _constraint record;
begin
    for _constraint in
        select conrelid::regclass::text as table_name, conname, relname || case contype
            when 'p' then '_pkey' when 'n' then '_' || attname || '_not_null' else '_' || attname || '_check' end as new_name
        from pg_constraint
        join pg_class on pg_class.oid = conrelid
        join pg_attribute on attrelid = conrelid and attnum = conkey[1]
        where connamespace = 'bellwire'::regnamespace and contype in ('p', 'n', 'c') and relname in (
            'types', 'job_endpoints', 'read_markers', 'deliveries', 'worker_slots', 'queue_pauses',
            'frequency_counters', 'idempotency_keys', 'maintenance_state')
    loop
        continue when _constraint.conname = _constraint.new_name;
        execute 'alter table ' || _constraint.table_name || ' rename constraint ' || quote_ident(_constraint.conname)
            || ' to ' || quote_ident(_constraint.new_name);
    end loop;
end $$;
