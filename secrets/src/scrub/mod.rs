//! Takes values out of what a host sends back. Start with [`Scrubber`].

mod frames;
mod label;
mod scrubber;

pub use frames::FrameScrubber;
pub use scrubber::Scrubber;

#[cfg(test)]
mod tests;
