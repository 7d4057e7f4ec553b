const CIRCLE_PATH = "M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0";

/** SVG path data by icon name, for a 24 by 24 viewBox. */
export const ICONS = new Map(Object.entries({
  "alert-triangle": "M12 4 21.5 20h-19zM12 10v4M12 17h.01",
  bell: "M4 17h16l-2-3v-4a6 6 0 0 0-12 0v4zM10 20.5h4",
  calendar: "M4 6h16v14H4zM4 11h16M8 3v5M16 3v5",
  check: "m5 12.5 5 5L19 7",
  "check-circle": `${CIRCLE_PATH}M8 12.5l3 3 5-6`,
  clock: `${CIRCLE_PATH}M12 7v5l3 2`,
  cog: "m12 3 8 4.5v9L12 21l-8-4.5v-9zM15 12a3 3 0 1 1-6 0 3 3 0 0 1 6 0",
  edit: "m4 20 1-5L16 4l4 4L9 19zM13.5 6.5l4 4",
  inbox: "M3 13 6 5h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  info: `${CIRCLE_PATH}M12 11v5M12 8h.01`,
  link: "M10 5H5v14h14v-5M14 4h6v6M20 4l-9 9",
  message: "M4 5h16v11H9l-5 4z",
  package: "m12 3 8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  play: "M7 4.5v15L19 12z",
  plus: "M12 5v14M5 12h14",
  repeat: "M4 11V7h15M16 4l3 3-3 3M20 13v4H5M8 14l-3 3 3 3",
  search: "M17 10.5a6.5 6.5 0 1 1-13 0 6.5 6.5 0 0 1 13 0M15.5 15.5 20 20",
  sparkles: "m11 5 2 6 6 2-6 2-2 6-2-6-6-2 6-2zM19 3v4M17 5h4",
  timer: "M19.5 13.5a7.5 7.5 0 1 1-15 0 7.5 7.5 0 0 1 15 0M10 2.5h4M12 13.5l2.5-3",
  user: "M16 8a4 4 0 1 1-8 0 4 4 0 0 1 8 0M4.5 21a7.5 6 0 0 1 15 0",
  x: "m6 6 12 12M18 6 6 18",
}));
