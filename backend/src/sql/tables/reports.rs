//! The tables that come from a run's summary and report: `diagnostics`, `metrics`, and one for each `Listing`,
//! which is a table of a report.

use std::sync::Arc;

use fathom_schemas::listings::Listing;
use fathom_schemas::table::Value;
use fathom_schemas::units::Unit;

use crate::Result;
use crate::analyses::table::{Batches, Scan, floats, ints, texts};
use crate::analyses::{data_quality, report, select_unfiltered};
use crate::model::Profile;

pub async fn diagnostics(profile: &Arc<Profile>, scan: &Scan) -> Result<Batches> {
    let diagnostics = data_quality(&select_unfiltered(profile).await?).diagnostics;
    Ok(scan.single_batch(diagnostics.len(), |name| {
        let rows = diagnostics.iter();
        Some(match name {
            "code" => texts(rows.map(|row| row.code.as_str())),
            "severity" => texts(rows.map(|row| row.severity.name())),
            "count" => ints(rows.map(|row| row.count as i64)),
            "message" => texts(rows.map(|row| row.message.as_str())),
            "fix" => texts(rows.map(|row| row.fix.as_str())),
            _ => return None,
        })
    }))
}

pub async fn metrics(profile: &Arc<Profile>, scan: &Scan) -> Result<Batches> {
    let metrics = report::report(profile, &scan.filter.clone().unwrap_or_default()).await?.metrics;
    Ok(scan.single_batch(metrics.len(), |name| {
        let rows = metrics.iter();
        Some(match name {
            "name" => texts(rows.map(|row| row.name.as_str())),
            "value" => floats(rows.map(|row| row.value.as_ref().ok().copied())),
            "unit" => texts(rows.map(|row| row.unit.name())),
            "reason" => texts(rows.map(|row| row.value.as_ref().err().map(String::as_str))),
            _ => return None,
        })
    }))
}

/// One table of a report. It is empty for a run that has not measured it.
pub async fn listing(profile: &Arc<Profile>, listing: Listing, scan: &Scan) -> Result<Batches> {
    let section = report::section(profile, &scan.filter.clone().unwrap_or_default(), listing).await?;
    let rows = section.rows.unwrap_or_default();
    Ok(scan.single_batch(rows.len(), |name| {
        let index = listing.fields().iter().position(|field| field.name == name)?;
        let cells = rows.iter().map(|row| &row.cells[index]);
        Some(match listing.fields()[index].unit {
            None => texts(cells.map(|cell| if let Value::Text(text) = cell { Some(text.as_str()) } else { None })),
            Some(Unit::Count | Unit::Time | Unit::Bytes) => {
                ints(cells.map(|cell| if let Value::Int(value) = cell { Some(*value) } else { None }))
            }
            Some(_) => floats(cells.map(Value::number)),
        })
    }))
}
