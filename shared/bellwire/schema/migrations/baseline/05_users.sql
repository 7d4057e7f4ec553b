-- A user's settings. A user needs no row here until they have one.
create table bellwire.users (
    user_id text collate "C" primary key,
    time_zone text,
    locale text,
    quiet_start time,
    quiet_end time,
    muted jsonb not null default '{}',      -- Channels, by type or "*"
    muted_subjects text[] not null default '{}',
    email text,
    check ((quiet_start is null) = (quiet_end is null) and (quiet_start is null or time_zone is not null))
);
