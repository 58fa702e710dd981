# frozen_string_literal: true

# Orders and their notes, both with Snowflake keys.
class CreateOrders < ActiveRecord::Migration[6.1]
  def change
    enable_extension 'pg_snowflake'
    create_table :orders, id: :bigint, default: -> { 'snowflake_next()' } do |t|
      t.integer :item, null: false
    end
    create_table :notes, id: :bigint, default: -> { 'snowflake_next()' } do |t|
      t.references :order, null: false, foreign_key: true
    end
  end
end
