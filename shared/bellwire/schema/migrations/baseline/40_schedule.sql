-- Reminders, timers, jobs and prompts. Every write raises `version`, which firing compares.
create table bellwire.entries (
    id bigint generated always as identity primary key,
    version integer not null default 1,
    user_id text collate "C" not null,
    kind text not null,                     -- reminder, timer, job or prompt
    status text not null default 'scheduled',  -- Then fired, done, cancelled or missed
    title text not null,
    message text,
    job jsonb,                              -- {name, args}
    source text not null,
    workspace text,
    follow_user boolean not null default false,
    created_at timestamptz not null default bellwire.now(),

    series text not null,                   -- The start, the zone and the rule, as Series.dump() writes them
    due_at timestamptz not null,            -- The next occurrence while scheduled, and the last one afterwards
    due_local timestamp,                    -- The wall time that due_at stands for; null if it stands for none
    tzdata text collate "C" not null,       -- The zone data that turned the one into the other
    held_until timestamptz,                 -- Set when firing could not work out the next occurrence
    moved_at timestamptz,                   -- When it last followed its user to another zone
    last_fired_at timestamptz,

    alert_at timestamptz,                   -- The occurrence whose alert is not done yet. A snooze hides it
    snoozed_until timestamptz,

    wake_at timestamptz generated always as (
        least(case when status = 'scheduled' then greatest(due_at, held_until) end, snoozed_until)) stored,

    -- Which of the user's two lists holds it, and where
    upcoming boolean generated always as (status = 'scheduled' or snoozed_until is not null) stored,
    listed_at timestamptz generated always as (
        case when status = 'scheduled' then due_at else coalesce(snoozed_until, due_at) end) stored
) with (autovacuum_vacuum_scale_factor = 0.05);

create index entries_by_wake on bellwire.entries (wake_at) where wake_at is not null;
-- Its last column finds a user's alerts too: an index of their own would cost every firing a write.
create index entries_by_user on bellwire.entries (user_id, upcoming, listed_at, id, alert_at);
create index entries_by_tzdata on bellwire.entries (tzdata) where status = 'scheduled' and due_local is not null;
create index entries_finished on bellwire.entries (due_at) where wake_at is null;

-- One row for each occurrence that has fired: its key is why none fires twice.
create table bellwire.firings (
    entry_id bigint not null,
    occurrence_at timestamptz not null,
    fired_at timestamptz not null default bellwire.now(),
    done_at timestamptz,
    rings integer not null default 1,       -- One more for each snooze that has rung
    late boolean not null,
    user_id text collate "C" not null,
    outcome text,                           -- "rang"; or, once a job or prompt has ended, how
    summary text,
    link text,
    primary key (entry_id, occurrence_at)
);

create index firings_by_age on bellwire.firings (fired_at);

-- The allow-list of bellwire.toml: "job:NAME" and "prompt".
create table bellwire.endpoints (
    name text collate "C" primary key,
    spec text not null
);

-- The subject of an entry's notifications, so that each ring replaces the one before.
create function bellwire.entry_subject(entry_id bigint) returns text language sql immutable parallel safe
return 'bellwire:entry:' || entry_id::text;

-- An instant as the API writes it.
create function bellwire.stamp(instant timestamptz) returns text language sql stable parallel safe
return replace(to_char(instant at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'), '.000000', '');
