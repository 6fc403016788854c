//! A run's row of the bucket's `runs` table, as a Parquet file.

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

impl Bucket {
    /// None if it is damaged, or has been removed since it was listed.
    pub(crate) async fn record(&self, object: &ObjectMeta) -> Result<Option<Pushed>> {
        if object.size > MAX_BYTES {
            return Ok(None);
        }
        let bytes = match self.store.get(&object.location).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(self.failed("read"))?.bytes().await.map_err(self.failed("read"))?,
        };
        let decode =
            || Pushed::from_batch(&ParquetRecordBatchReader::try_new(bytes, 1).ok()?.next()?.ok()?).ok()?.pop();
        Ok(std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode)).ok().flatten())
    }
}
