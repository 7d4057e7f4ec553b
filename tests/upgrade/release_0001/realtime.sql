-- Stand-ins for Supabase's objects, then what the release did for `supabase_realtime = true`.

create schema auth;
create function auth.uid() returns uuid language sql stable
return (nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub')::uuid;
grant usage on schema auth to authenticated;
create publication supabase_realtime;

create schema bellwire_realtime;
create function bellwire_realtime.in_inbox(bigint) returns boolean
language sql stable security definer set search_path = ''
as 'select exists (select from bellwire.inbox where id = $1)';
revoke all on function bellwire_realtime.in_inbox from public;
alter table bellwire.notifications enable row level security;
create policy own_inbox on bellwire.notifications for select to authenticated
using (user_id = cast((select auth.uid()) as text) and bellwire_realtime.in_inbox(id));
alter publication supabase_realtime add table bellwire.notifications;
grant usage on schema bellwire to authenticated;
grant execute on function bellwire_realtime.in_inbox to authenticated;
grant select (id, user_id, type, subject, data, created_at, due_at, seen_at, read_at)
on bellwire.notifications to authenticated;
