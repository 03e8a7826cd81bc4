//! Text files as a table. They are read twice: to learn their columns, and for their rows.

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
use futures::{stream, StreamExt};
use tokio::runtime::Handle;

use crate::fault::{Fault, Result};
use crate::rules::Place;
use crate::store::Fence;
use super::files::File;
use super::{Files, Survey, Table};

/// Of all of a table's files together, and the least of each.
const START_BYTES: u64 = 8 << 20;
const LEAST_START_BYTES: u64 = 64 << 10;
const OPEN_AT_ONCE: usize = 16;
/// A batch ends at either.
pub const BATCH_ROWS: usize = 8192;
pub const BATCH_BYTES: usize = 4 << 20;

pub type Input = Box<dyn Read + Send>;
/// Takes columns and their number of rows. It breaks when no more are wanted.
pub type Sink<'a> = dyn FnMut(Vec<ArrayRef>, usize) -> Result<ControlFlow<()>> + 'a;

/// What is known of the columns of a table's files. It never has a hidden one.
pub trait Layout: Debug + Send + Sync + 'static {
    /// Learns from about `most` bytes. Returns the number of rows, if that was all of the file.
    fn survey(&mut self, place: &Place, input: Input, most: u64) -> Result<Option<u64>>;

    fn fields(&self) -> Vec<Field>;

    fn notes(&self) -> Vec<String>;

    /// Fails with [`unforeseen`] on a value that the fields cannot hold as it is.
    fn read(
        &self,
        place: &Place,
        input: Input,
        wanted: &Fields,
        sink: &mut Sink<'_>,
    ) -> Result<ControlFlow<()>>;
}

#[derive(Clone, Debug)]
struct Provider {
    fence: Arc<Fence>,
    files: Arc<[File]>,
    layout: Arc<dyn Layout>,
    /// The files' own columns, and then those from folders' names.
    schema: SchemaRef,
    own_count: usize,
}

/// A query that meets this is tried again after a whole survey, so only a race is left to explain.
pub fn unforeseen(line: u64) -> Fault {
    Fault::failed(format!("line {line} has changed while the file was read: ask again"))
}

pub(super) fn open(
    fence: &Arc<Fence>,
    files: &Files,
    survey: Survey,
    mut layout: impl Layout,
) -> Result<Table> {
    let most = match survey {
        Survey::Start => LEAST_START_BYTES.max(START_BYTES / files.all.len() as u64),
        Survey::Whole => u64::MAX,
    };
    let mut rows = Some(0);
    tokio::task::block_in_place(|| {
        each_file(fence, &files.all, |file, input| {
            rows = layout
                .survey(&file.object.place, input, most)?
                .zip(rows)
                .map(|(own, earlier)| own + earlier);
            Ok(ControlFlow::Continue(()))
        })
    })?;
    let (mut fields, notes) = (layout.fields(), layout.notes());
    let own_count = fields.len();
    fields.extend(files.part_columns(&fields.clone().into()));
    let (fence, files, layout) = (fence.clone(), files.all.clone().into(), Arc::new(layout));
    let provider = Provider { fence, files, layout, schema: Schema::new(fields).into(), own_count };
    Ok(Table { provider: Arc::new(provider), rows, notes })
}

/// Blocks. The next files are asked for while one is read.
fn each_file(
    fence: &Fence,
    files: &[File],
    mut read: impl FnMut(&File, Input) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let opened = stream::iter(files).map(async |file| (file, fence.open(&file.object.place).await));
    let mut opened = std::pin::pin!(opened.buffered(OPEN_AT_ONCE));
    while let Some((file, input)) = Handle::current().block_on(opened.next()) {
        let place = &file.object.place;
        let is_packed = place.name().to_lowercase().ends_with(".gz");
        let input =
            input.map(|own| if is_packed { Box::new(MultiGzDecoder::new(own)) } else { own });
        if input.and_then(|input| read(file, input)).map_err(|own| own.within(place))?.is_break() {
            break;
        }
    }
    Ok(())
}

#[async_trait::async_trait]
impl TableProvider for Provider {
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
        let mut columns = projection.map_or((0..self.schema.fields().len()).collect(), Vec::from);
        // The files' own come first. A projection above puts them in order.
        let wanted = columns.clone();
        columns.sort_unstable();
        let order = Vec::from_iter(wanted.iter().flat_map(|own| columns.binary_search(own)));
        let schema = SchemaRef::from(self.schema.project(&columns)?);
        let own_count = columns.partition_point(|&column| column < self.own_count);
        let part = Arc::new(Self { schema: schema.clone(), own_count, ..self.clone() });
        let plan = StreamingTableExec::try_new(schema, vec![part], Some(&order), [], false, limit);
        Ok(Arc::new(plan?))
    }
}

impl PartitionStream for Provider {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema.clone(), 2);
        let (Self { fence, files, layout, schema, own_count }, sender) =
            (self.clone(), stream.tx());
        stream.spawn_blocking(move || {
            let (own, parts) = schema.fields().split_at(own_count);
            let read = |file: &File, input| {
                layout.read(&file.object.place, input, &own.into(), &mut |mut columns, rows| {
                    for part in parts {
                        let column = file.value_of(part).to_array_of_size(rows);
                        columns.push(column.map_err(Fault::failed)?);
                    }
                    let options = RecordBatchOptions::new().with_row_count(Some(rows));
                    let batch =
                        RecordBatch::try_new_with_options(schema.clone(), columns, &options);
                    Ok(match sender.blocking_send(Ok(batch.map_err(Fault::failed)?)) {
                        Ok(()) => ControlFlow::Continue(()),
                        Err(_) => ControlFlow::Break(()),
                    })
                })
            };
            Ok(each_file(&fence, &files, read)?)
        });
        stream.build()
    }
}
