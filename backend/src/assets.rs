//! The viewer's files, which the server sends and an HTML export embeds.

use std::io::Read;

use flate2::read::GzDecoder;

use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub struct Asset {
    pub path: &'static str,
    pub content_type: &'static str,
    pub gzipped: &'static [u8],
}

impl Asset {
    pub(crate) fn decompressed(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        GzDecoder::new(self.gzipped).read_to_end(&mut bytes).map_err(Error::fault)?;
        Ok(bytes)
    }
}
