# frozen_string_literal: true

require 'active_record/connection_adapters/postgresql_adapter'

# Makes schema.rb keep each table's partition key, and omit the partitions and the extension's schema.
module SnowflakeSchemaStatements
  def schema_names = super - ['pgsnowflake']

  def tables
    super - select_values('SELECT relname FROM pg_class WHERE relispartition AND pg_table_is_visible(oid)')
  end

  def table_options(table_name)
    partition_key = select_value("SELECT pg_get_partkeydef(#{quote(quote_table_name(table_name))}::regclass)")
    partition_key ? super.to_h.merge(options: "PARTITION BY #{partition_key}") : super
  end

  # PostgreSQL copies a foreign key to a partitioned table once for each partition.
  def foreign_keys(table_name)
    copy_names = select_values(<<~SQL)
      SELECT conname FROM pg_constraint
      WHERE conparentid <> 0 AND conrelid = to_regclass(#{quote(quote_table_name(table_name))})
    SQL
    super.reject { |foreign_key| copy_names.include?(foreign_key.name) }
  end
end

ActiveRecord::ConnectionAdapters::PostgreSQLAdapter.prepend(SnowflakeSchemaStatements)
