//! What CSV and JSON Lines tables have in common.
//!
//! Their files are read twice: first to infer the columns and their types, and then for the rows.
//! The door parses these formats itself, because Arrow's readers quote whole rows in their errors,
//! accept a quote that is never closed, and round values that come after the inferred part.

use std::fmt::Debug;
use std::io::Read;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::TableType;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use flate2::read::MultiGzDecoder;
use futures::{StreamExt, stream};
use tokio::runtime::Handle;

use super::files::{File, Files};
use super::types::{Inference, Table};
use crate::fault::{Fault, Result};
use crate::rules::AllowedPath;
use crate::store::GuardedStore;

/// How much [`Inference::FromStart`] reads, of all of a table's files together.
const SAMPLE_BYTES: u64 = 8 << 20;
const MIN_SAMPLE_BYTES_PER_FILE: u64 = 64 << 10;
const MAX_OPEN_FILES: usize = 16;
/// A batch of rows ends when it reaches this limit or [`MAX_BATCH_BYTES`].
pub const MAX_BATCH_ROWS: usize = 8192;
/// This counts the bytes of the text that the rows are parsed from.
pub const MAX_BATCH_BYTES: u64 = 4 << 20;

pub type Input = Box<dyn Read + Send>;
/// Takes a batch: its columns, and its number of rows. Breaks once no more rows are wanted.
pub type BatchSink<'a> = dyn FnMut(Vec<ArrayRef>, usize) -> Result<ControlFlow<()>> + 'a;

/// A text format, with what it has inferred about one table. It never gives a hidden column.
pub trait TextFormat: Debug + Send + Sync + 'static {
    /// Infers more about the columns from about `max_bytes` of a file. Returns the file's number of
    /// rows, or `None` if the file was not read to its end.
    fn infer(&mut self, path: &AllowedPath, input: Input, max_bytes: u64) -> Result<Option<u64>>;

    /// The columns that have been inferred.
    fn fields(&self) -> Vec<Field>;

    /// The warnings for [`Table::notes`].
    fn notes(&self) -> Vec<String>;

    /// Reads the `wanted` columns of a file into `sink`. Fails with [`UnexpectedRow`] at a value
    /// that its inferred type cannot hold exactly.
    fn read(
        &self,
        path: &AllowedPath,
        input: Input,
        wanted: &Fields,
        sink: &mut BatchSink<'_>,
    ) -> Result<ControlFlow<()>>;
}

/// A row does not fit what was inferred. The query is then run again with [`Inference::FromWhole`],
/// so an agent reads this message only if the file has changed between the two reads.
#[derive(Debug, thiserror::Error)]
#[error("line {line} has changed while the file was read: ask again")]
pub struct UnexpectedRow {
    pub line: u64,
}

#[derive(Clone, Debug)]
struct TextTable {
    store: Arc<GuardedStore>,
    files: Arc<[File]>,
    format: Arc<dyn TextFormat>,
    /// The columns that are in the files, and then the partition columns.
    schema: SchemaRef,
    file_column_count: usize,
}

pub(super) fn open(
    store: &Arc<GuardedStore>,
    files: &Files,
    inference: Inference,
    mut format: impl TextFormat,
) -> Result<Table> {
    let max_bytes = match inference {
        Inference::FromStart => {
            MIN_SAMPLE_BYTES_PER_FILE.max(SAMPLE_BYTES / files.all.len() as u64)
        }
        Inference::FromWhole => u64::MAX,
    };
    let mut row_count = Some(0);
    tokio::task::block_in_place(|| {
        for_each_file(store, &files.all, |file, input| {
            let rows_in_file = format.infer(&file.object.path, input, max_bytes)?;
            row_count = row_count.zip(rows_in_file).map(|(so_far, more)| so_far + more);
            Ok(ControlFlow::Continue(()))
        })
    })?;
    let mut fields = format.fields();
    let file_column_count = fields.len();
    fields.extend(files.partition_columns(&fields.clone().into()));
    let notes = format.notes();
    let table = TextTable {
        store: store.clone(),
        files: files.all.clone().into(),
        format: Arc::new(format),
        schema: Schema::new(fields).into(),
        file_column_count,
    };
    Ok(Table { provider: Arc::new(table), row_count, notes })
}

/// Calls `read` with each file in turn, decompressed if need be. This blocks the thread. The next
/// files are requested in advance, to hide a cloud store's latency.
fn for_each_file(
    store: &GuardedStore,
    files: &[File],
    mut read: impl FnMut(&File, Input) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let opened = stream::iter(files).map(async |file| (file, store.open(&file.object.path).await));
    let mut opened = std::pin::pin!(opened.buffered(MAX_OPEN_FILES));
    while let Some((file, input)) = Handle::current().block_on(opened.next()) {
        let path = &file.object.path;
        let mut input = input.map_err(|fault| fault.at(path))?;
        if path.file_name().to_lowercase().ends_with(".gz") {
            input = Box::new(MultiGzDecoder::new(input));
        }
        if read(file, input).map_err(|fault| fault.at(path))?.is_break() {
            break;
        }
    }
    Ok(())
}

impl TextTable {
    /// Reads all files, and passes their rows to `send` until that breaks. This blocks the thread.
    fn read_batches(&self, mut send: impl FnMut(RecordBatch) -> ControlFlow<()>) -> Result<()> {
        let (file_columns, partition_columns) =
            self.schema.fields().split_at(self.file_column_count);
        let file_columns = Fields::from(file_columns);
        for_each_file(&self.store, &self.files, |file, input| {
            self.format.read(
                &file.object.path,
                input,
                &file_columns,
                &mut |mut arrays, row_count| {
                    for column in partition_columns {
                        let array = file.partition_value(column).to_array_of_size(row_count);
                        arrays.push(array.map_err(Fault::failed)?);
                    }
                    // The count is given apart, because `select count(*)` wants no columns.
                    let options = RecordBatchOptions::new().with_row_count(Some(row_count));
                    let batch =
                        RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options);
                    Ok(send(batch.map_err(Fault::failed)?))
                },
            )
        })
    }
}

#[async_trait::async_trait]
impl TableProvider for TextTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let wanted = projection.map_or((0..self.schema.fields().len()).collect(), Vec::from);
        // The columns are read in the schema's order, which has the partition columns last. The
        // plan then puts them in the wanted order.
        let mut sorted = wanted.clone();
        sorted.sort_unstable();
        let order = Vec::from_iter(wanted.iter().flat_map(|column| sorted.binary_search(column)));
        let schema = SchemaRef::from(self.schema.project(&sorted)?);
        let file_column_count = sorted.partition_point(|&column| column < self.file_column_count);
        let stream = Arc::new(Self { schema: schema.clone(), file_column_count, ..self.clone() });
        let plan =
            StreamingTableExec::try_new(schema, vec![stream], Some(&order), [], false, limit);
        Ok(Arc::new(plan?))
    }
}

impl PartitionStream for TextTable {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema.clone(), 2);
        let (table, sender) = (self.clone(), stream.tx());
        stream.spawn_blocking(move || {
            let send = |batch| match sender.blocking_send(Ok(batch)) {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            };
            Ok(table.read_batches(send)?)
        });
        stream.build()
    }
}
