// Public entry point: defines <bellwire-alerts> and <bellwire-reminders>.
import "./reminders/alerts.js";
import "./reminders/reminders.js";
