//! Reads and writes the numbered packets of one side of a login.

use std::io;

use tokio::io::AsyncReadExt;

use super::wire;
use crate::protocol::database::stream::Stream;

/// The number of the next packet, in either direction.
#[derive(Default)]
pub(in crate::protocol::database) struct Sequence(u8);

impl Sequence {
    pub(super) async fn read(&mut self, stream: &mut Stream) -> io::Result<Vec<u8>> {
        let [low, middle, high, number] = stream.read_u32_le().await?.to_le_bytes();
        if number != self.0 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.0 = number.wrapping_add(1);
        stream.receive(u32::from_le_bytes([low, middle, high, 0]) as usize).await
    }

    pub(super) async fn write(&mut self, stream: &mut Stream, payload: &[u8]) -> io::Result<()> {
        stream.send(&self.frame(payload)).await
    }

    pub(super) fn frame(&mut self, payload: &[u8]) -> Vec<u8> {
        let packet = wire::packet(self.0, payload);
        self.0 = self.0.wrapping_add(1);
        packet
    }

    pub(super) fn has_begun(&self) -> bool {
        self.0 > 0
    }
}
