// Public entry point: defines <bellwire-settings>.
import "./settings/settings.js";
