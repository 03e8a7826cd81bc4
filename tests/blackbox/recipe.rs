//! The example of an alert investigation.
