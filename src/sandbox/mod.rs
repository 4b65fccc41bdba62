//! Engines, images, and the host's end of a sandbox.
