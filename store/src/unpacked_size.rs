//! Checks that the tables of a bundle (a run imported as one file) are not far larger in memory than on disk, before
//! any is read whole.

use std::fs::File;

use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::errors::{ParquetError, Result as ParquetResult};

use crate::format::known_tables;
use crate::{Result, Run, table_file};

/// The memory that any table may take, however small its file.
const BASE_BYTES: u64 = 64 << 20;
/// Beyond that, a table may take this many times the size of its file.
const MAX_RATIO: u64 = 500;
const BATCH_ROWS: usize = 1024;

fn check_file(file: File) -> ParquetResult<()> {
    let limit = BASE_BYTES + MAX_RATIO * file.metadata()?.len();
    let too_large = || ParquetError::General(format!("it unpacks beyond the limit of {MAX_RATIO} times its size"));
    let builder = ParquetRecordBatchReaderBuilder::try_new(file)?;
    if builder.metadata().row_groups().iter().any(|group| group.total_byte_size().unsigned_abs() > limit) {
        return Err(too_large());
    }
    // The footer counts a series of equal values as one, so the rows themselves are measured too.
    let mut bytes = 0;
    for batch in builder.with_batch_size(BATCH_ROWS).build()? {
        bytes += batch?.get_array_memory_size() as u64;
        if bytes > limit {
            return Err(too_large());
        }
    }
    Ok(())
}

/// Fails if a table of the run unpacks beyond its limit. A missing table is left for its reader to judge.
pub(crate) fn check(run: &Run) -> Result<()> {
    for table in known_tables() {
        let name = table_file(table.name);
        if let Ok(file) = File::open(run.path().join(&name)) {
            check_file(file).map_err(|cause| run.damaged(&name, cause))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use fathom_schemas::stored::Frame;

    use crate::format::growth_tests::released_run;
    use crate::{OutgoingRun, Results, Staging, bundle};

    #[test]
    fn a_small_bundle_with_a_huge_table_is_refused() {
        let (folder, run) = released_run("analyses", "snapshot");
        let staging = Staging::new(&run).unwrap();
        staging.write(&vec![Frame { function: "f".repeat(10_000), ..Frame::default() }; 10_000]).unwrap();
        staging.take_rest(&run, None).unwrap();
        staging.publish().unwrap();
        let mut bytes = Vec::new();
        bundle::write(&OutgoingRun::of(&run).unwrap(), &mut bytes).unwrap();
        let results = Results::new(folder.path());
        let cause = bundle::read(&bytes[..], &results, None, &Default::default()).unwrap().unwrap_err();
        assert!(bytes.len() < 100_000 && cause.contains("500 times its size"), "{cause}");
    }
}
