# frozen_string_literal: true

# Serializes primary and foreign keys to JSON as strings, which JavaScript does not round.
class ApplicationRecord < ActiveRecord::Base
  self.abstract_class = true

  def serializable_hash(*)
    super.to_h { |name, value| [name, name.match?(/(\A|_)id\z/) ? value&.to_s : value] }
  end
end
