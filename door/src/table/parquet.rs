//! Parquet files as a table.
//!
//! DataFusion decodes the files. It is given footers from which the hidden columns have been
//! removed, and it fetches every byte through the [`GuardedStore`].

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::datasource::TableType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::transform_schema_to_view;
use datafusion::datasource::physical_plan::{
    FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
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
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use object_store::path::Path;

use super::files::Files;
use super::footer::{self, Footer};
use super::types::Table;
use crate::fault::{Fault, Result};
use crate::store::{GuardedStore, Object};

const MAX_CONCURRENT_FOOTERS: usize = 16;

#[derive(Debug)]
struct ParquetTable {
    schema: TableSchema,
    files: Vec<PartitionedFile>,
    row_count: u64,
    readers: Arc<ReaderFactory>,
}

/// Gives DataFusion the reader for each of a table's files, and for no other file.
#[derive(Debug)]
struct ReaderFactory(HashMap<Path, FileReader>);

/// A file, with the footer that DataFusion gets in place of the real one.
#[derive(Clone, Debug)]
struct FileReader {
    file: ParquetFile,
    footer: Arc<ParquetMetaData>,
}

#[derive(Clone, Debug)]
struct ParquetFile {
    store: Arc<GuardedStore>,
    object: Object,
}

#[derive(Debug, thiserror::Error)]
enum SchemaError {
    /// The library's own message is dropped, because it could name a hidden column.
    #[error("it is no Parquet file, or is damaged or encrypted")]
    UnreadableFooter,
    #[error("{column:?} is {here} here and {earlier} in an earlier file: query them apart")]
    ConflictingTypes { column: String, here: DataType, earlier: DataType },
}

pub(super) async fn open(store: &Arc<GuardedStore>, files: &Files) -> Result<Table> {
    let parquet_files = files
        .all
        .iter()
        .map(|file| ParquetFile { store: store.clone(), object: file.object.clone() });
    let loading = stream::iter(parquet_files).map(ParquetFile::load_footer);
    let loaded: Vec<_> = loading.buffered(MAX_CONCURRENT_FOOTERS).try_collect().await?;

    let mut columns = IndexMap::new();
    for (file, _, schema) in &loaded {
        merge_schema(&mut columns, schema)
            .map_err(|error| Fault::failed(error).at(&file.object.path))?;
    }
    let file_schema = Schema::new(Vec::from_iter(columns.into_values()));
    let partition_columns = files.partition_columns(file_schema.fields());

    let mut readers = HashMap::new();
    let mut scanned_files = Vec::new();
    let mut row_count = 0_u64;
    let mut notes = BTreeSet::new();
    for (file, (parquet_file, footer, _)) in files.all.iter().zip(loaded) {
        for group in footer.metadata.row_groups() {
            row_count = row_count.saturating_add(group.num_rows().unsigned_abs());
        }
        notes.extend(footer.notes);
        let values = partition_columns.iter().map(|column| file.partition_value(column));
        let scanned = PartitionedFile::new(file.object.path.to_string(), file.object.metadata.size)
            .with_partition_values(values.collect());
        let reader = FileReader { file: parquet_file, footer: footer.metadata };
        readers.insert(scanned.path().clone(), reader);
        scanned_files.push(scanned);
    }
    let schema = TableSchema::builder(transform_schema_to_view(&file_schema).into())
        .with_table_partition_cols(partition_columns)
        .build();
    let readers = ReaderFactory(readers).into();
    let table = ParquetTable { schema, files: scanned_files, row_count, readers };
    Ok(Table {
        provider: Arc::new(table),
        row_count: Some(row_count),
        notes: Vec::from_iter(notes),
    })
}

/// Adds one file's columns to the table's, matching them by name. A numeric column may be wider in
/// some files than in others, as long as it stays an integer, a float or a decimal.
fn merge_schema(columns: &mut IndexMap<String, Field>, schema: &Schema) -> Result<(), SchemaError> {
    for field in schema.fields() {
        let merged = columns.entry(field.name().clone()).or_insert_with(|| Field::clone(field));
        let (earlier, here) = (merged.data_type().clone(), field.data_type());
        let is_same_family = earlier.is_integer() == here.is_integer()
            && earlier.is_floating() == here.is_floating()
            && earlier.is_decimal() == here.is_decimal();
        if is_same_family && let Some(wider) = binary_numeric_coercion(&earlier, here) {
            merged.set_data_type(wider);
        } else if merged.try_merge(field).is_err() {
            let column = field.name().clone();
            return Err(SchemaError::ConflictingTypes { column, here: here.clone(), earlier });
        }
    }
    Ok(())
}

impl ParquetFile {
    /// Reads the footer, and returns it and the file's schema, both without the hidden columns.
    async fn load_footer(self) -> Result<(Self, Footer, Schema)> {
        let Object { path, metadata } = &self.object;
        let to_fault = |error: ParquetError| {
            Fault::find_in(&error)
                .unwrap_or_else(|| Fault::failed(SchemaError::UnreadableFooter).at(path))
        };
        let original = ParquetMetaDataReader::new().load_and_finish(&self, metadata.size).await;
        let original = original.map_err(to_fault)?;
        let footer = footer::without_hidden(&original, &self.store.rules.hidden_columns);
        let footer = footer.map_err(to_fault)?;
        let schema = parquet_to_arrow_schema(footer.metadata.file_metadata().schema_descr(), None);
        let schema = schema.map_err(|error| Fault::failed(error).at(path))?;
        // Every column is nullable, because another file of the table may lack it.
        let fields = schema.fields().iter();
        let fields = fields.map(|field| Field::new(field.name(), field.data_type().clone(), true));
        Ok((self, footer, Schema::new(Vec::from_iter(fields))))
    }

    fn read(&self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        async move { Ok(self.store.read_range(&self.object, range).await?) }.boxed()
    }
}

impl MetadataFetch for &ParquetFile {
    fn fetch(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.read(range)
    }
}

impl AsyncFileReader for FileReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.file.read(range)
    }

    /// Joins ranges only where they touch, so that the bytes of a hidden column between two ranges
    /// are never fetched.
    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        let file = &self.file;
        async move { object_store::coalesce_ranges(&ranges, |range| file.read(range), 0).await }
            .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        futures::future::ok(self.footer.clone()).boxed()
    }
}

impl ParquetFileReaderFactory for ReaderFactory {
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
impl TableProvider for ParquetTable {
    fn schema(&self) -> SchemaRef {
        self.schema.table_schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// The filters are not needed here. The planner later pushes them down into the
    /// `ParquetSource`, which uses them to skip row groups.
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
        let rows = Precision::Exact(self.row_count as usize);
        let config =
            FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
                .with_file_group(self.files.clone().into())
                .with_statistics(Statistics::new_unknown(&self.schema()).with_num_rows(rows))
                .with_projection_indices(projection.map(Into::into))?
                .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}
