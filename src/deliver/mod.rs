//! Pushes verified work, confirms that it arrived, and notifies.
