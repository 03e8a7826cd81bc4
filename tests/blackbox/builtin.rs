//! The tools that sandbox itself offers.
