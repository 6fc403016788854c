//! A run's record: its row of the bucket's `runs` table, as a Parquet file.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fathom_schemas::pushed::Pushed;
use fathom_schemas::rows::Row;
use fathom_store::Result;
use object_store::{ObjectMeta, ObjectStoreExt};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use crate::Bucket;

const MAX_BYTES: u64 = 32 << 20;

pub fn encode(row: Pushed) -> parquet::errors::Result<Vec<u8>> {
    let mut writer = ArrowWriter::try_new(Vec::new(), Pushed::schema(), None)?;
    writer.write(&Pushed::to_batch(&[row])?)?;
    writer.into_inner()
}

fn decode(mut reader: ParquetRecordBatchReader) -> Option<Pushed> {
    let batch = reader.next()?.ok()?;
    Pushed::from_batch(&batch).ok()?.pop()
}

impl Bucket {
    /// Downloads and decodes a record. None if the record is damaged, or has been removed since it was listed.
    pub(crate) async fn read_record(&self, object: &ObjectMeta) -> Result<Option<Pushed>> {
        if object.size > MAX_BYTES {
            return Ok(None);
        }
        let response = match self.store.get(&object.location).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            response => response.map_err(self.error_for("read"))?,
        };
        let bytes = response.bytes().await.map_err(self.error_for("read"))?;
        let batch_rows = 1;
        // The Parquet reader can panic on a malformed file.
        let decoded =
            catch_unwind(AssertUnwindSafe(|| decode(ParquetRecordBatchReader::try_new(bytes, batch_rows).ok()?)));
        Ok(decoded.ok().flatten())
    }
}
