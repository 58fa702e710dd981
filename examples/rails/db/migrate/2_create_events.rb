# frozen_string_literal: true

# Partitioned events with js53 keys, and a table that references them.
class CreateEvents < ActiveRecord::Migration[6.1]
  def change
    create_table :events, id: :bigint, default: -> { "snowflake_next('js53')" },
                          options: 'PARTITION BY RANGE (id)' do |t|
      t.integer :item, null: false, index: true
    end
    create_table :tags, id: :bigint, default: -> { "snowflake_next('js53')" } do |t|
      t.references :event, null: false, foreign_key: true
    end
  end
end
