//! Statistics, and a run as a table, HTML, JUnit, CSV or Markdown.
