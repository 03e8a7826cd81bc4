//! Parquet files as a table. DataFusion decodes them, with our footers and through the fence.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{internal_datafusion_err, Statistics};
use datafusion::datasource::TableType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::transform_schema_to_view;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::type_coercion::binary::binary_numeric_coercion;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::{AsyncFileReader, MetadataFetch};
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::BoxFuture;
use futures::{stream, FutureExt, StreamExt, TryStreamExt};
use indexmap::IndexMap;
use object_store::path::Path;

use crate::fault::{Fault, Result};
use crate::store::{Fence, Object};
use super::footer::{self, Footer};
use super::{Files, Table};

const FOOTERS_AT_ONCE: usize = 16;

#[derive(Debug)]
struct Provider {
    schema: TableSchema,
    files: Vec<PartitionedFile>,
    rows: u64,
    readers: Arc<Readers>,
}

#[derive(Debug)]
struct Readers(HashMap<Path, Reader>);

#[derive(Clone, Debug)]
struct Reader {
    source: Source,
    metadata: Arc<ParquetMetaData>,
}

#[derive(Clone, Debug)]
struct Source {
    fence: Arc<Fence>,
    object: Object,
}

pub(super) async fn open(fence: &Arc<Fence>, files: &Files) -> Result<Table> {
    let sources =
        files.all.iter().map(|own| Source { fence: fence.clone(), object: own.object.clone() });
    let loaded = stream::iter(sources).map(Source::load).buffered(FOOTERS_AT_ONCE);
    let loaded: Vec<_> = loaded.try_collect().await?;
    let mut columns = IndexMap::new();
    for (source, _, schema) in &loaded {
        merge(&mut columns, schema).map_err(|fault| fault.within(&source.object.place))?;
    }
    let merged = Schema::new(Vec::from_iter(columns.into_values()));
    let parts = files.part_columns(merged.fields());
    let (mut readers, mut entries) = (HashMap::new(), Vec::new());
    let (mut rows, mut notes) = (0_u64, BTreeSet::new());
    for (file, (source, footer, _)) in files.all.iter().zip(loaded) {
        let Footer { metadata, notes: own_notes } = footer;
        let counts = metadata.row_groups().iter().map(|group| group.num_rows().unsigned_abs());
        rows = counts.fold(rows, u64::saturating_add);
        notes.extend(own_notes);
        let entry = PartitionedFile::new(file.object.place.to_string(), file.object.facts.size)
            .with_partition_values(parts.iter().map(|column| file.value_of(column)).collect());
        readers.insert(entry.path().clone(), Reader { source, metadata });
        entries.push(entry);
    }
    let schema = TableSchema::builder(transform_schema_to_view(&merged).into());
    let schema = schema.with_table_partition_cols(parts).build();
    let provider = Provider { schema, files: entries, rows, readers: Readers(readers).into() };
    Ok(Table { provider: Arc::new(provider), rows: Some(rows), notes: Vec::from_iter(notes) })
}

/// Over the years, a column of numbers may have been made wider.
fn merge(columns: &mut IndexMap<String, Field>, schema: &Schema) -> Result<()> {
    let family = |kind: &DataType| [kind.is_integer(), kind.is_floating(), kind.is_decimal()];
    for field in schema.fields() {
        let known = columns.entry(field.name().clone()).or_insert_with(|| Field::clone(field));
        let (old, new) = (known.data_type().clone(), field.data_type());
        match binary_numeric_coercion(&old, new).filter(|_| family(&old) == family(new)) {
            Some(wider) => known.set_data_type(wider),
            None => known.try_merge(field).map_err(|_| {
                let name = field.name();
                Fault::failed(format!(
                    "{name:?} is {new} here and {old} in an earlier file: query them apart"
                ))
            })?,
        }
    }
    Ok(())
}

impl Source {
    async fn load(self) -> Result<(Self, Footer, Schema)> {
        // The library's words about a whole footer could name a hidden column.
        let explain = |error: ParquetError| {
            let words = "it is no Parquet file, or is damaged or encrypted";
            Fault::among(&error).unwrap_or(Fault::failed(words).within(&self.object.place))
        };
        let whole = ParquetMetaDataReader::new().load_and_finish(&self, self.object.facts.size);
        let whole = whole.await.map_err(explain)?;
        let footer = footer::without_hidden(&whole, &self.fence.rules.hidden).map_err(explain)?;
        let schema = parquet_to_arrow_schema(footer.metadata.file_metadata().schema_descr(), None);
        let schema = schema.map_err(|error| Fault::failed(error).within(&self.object.place))?;
        // Another file of the folder may lack any of them.
        let fields = schema.fields().iter();
        let fields = fields.map(|own| Field::new(own.name(), own.data_type().clone(), true));
        Ok((self, footer, Schema::new(Vec::from_iter(fields))))
    }

    fn get(&self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        async move { Ok(self.fence.range(&self.object, range).await?) }.boxed()
    }
}

impl MetadataFetch for &Source {
    fn fetch(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.get(range)
    }
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.source.get(range)
    }

    /// Ranges are joined only where they touch, so no other column's bytes are fetched.
    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        let source = &self.source;
        async move { object_store::coalesce_ranges(&ranges, |range| source.get(range), 0).await }
            .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        futures::future::ok(self.metadata.clone()).boxed()
    }
}

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        _: usize,
        file: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> datafusion::error::Result<Box<dyn AsyncFileReader + Send>> {
        let reader = self.0.get(file.path()).ok_or(internal_datafusion_err!("an unknown file"))?;
        Ok(Box::new(reader.clone()))
    }
}

#[async_trait::async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.table_schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// The planner hands filters to the source later, and it skips row groups by them.
    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let source = ParquetSource::new(self.schema.clone())
            .with_enable_page_index(false)
            .with_parquet_file_reader_factory(self.readers.clone());
        let rows = Precision::Exact(self.rows as usize);
        let config =
            FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
                .with_file_group(self.files.clone().into())
                .with_statistics(Statistics::new_unknown(&self.schema()).with_num_rows(rows))
                .with_projection_indices(projection.map(Into::into))?
                .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}
