# frozen_string_literal: true

# Has a js53 key, by which its table is partitioned.
class Event < ApplicationRecord
  def self.create_partitions
    connection.execute("SELECT snowflake_partition('events', now(), now() + interval '3 months', '1 month')")
  end
end
