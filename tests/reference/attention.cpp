#include "reference/attention.h"

#include <cmath>

namespace reference {

Estimates attend(const Attention& given) {
  const int64_t heads = given.queries.shape[2];
  const int64_t key_heads = given.keys.shape[1];
  const int64_t positions = given.keys.shape[2];
  const int64_t size = given.queries.columns();
  Estimates result;
  for (int64_t query = 0; query < given.queries.rows(); ++query) {
    const int64_t token = query / heads;
    const int64_t first =
        (token / given.queries.shape[1] * key_heads + query % heads / (heads / key_heads)) * positions;
    std::vector<double> weights(positions);
    double total = 0;
    double largest_terms = 0;
    for (int64_t position = 0; position < positions; ++position) {
      if (given.visible.at(token, position) == 0) continue;
      double score = 0;
      double terms = 0;
      for (int64_t i = 0; i < size; ++i) {
        const double term = given.scale * given.queries.at(query, i) * given.keys.at(first + position, i);
        score += term;
        terms += std::abs(term);
      }
      largest_terms = std::max(largest_terms, terms);
      total += weights[position] = std::exp(given.cap == 0 ? score : given.cap * std::tanh(score / given.cap));
    }
    // A score's error is a weight's relative one, and it counts above and below the line. The sums add their own.
    const double score_error = static_cast<double>(size + 4) * largest_terms + 8 * given.cap + 4;
    const double relative = 2 * (score_error + static_cast<double>(positions)) * kRoundingError;
    for (int64_t i = 0; i < size; ++i) {
      double sum = 0;
      double sizes = 0;
      for (int64_t position = 0; position < positions && total > 0; ++position) {
        const double term = weights[position] / total * given.values.at(first + position, i);
        sum += term;
        sizes += std::abs(term);
      }
      result.values.push_back(sum);
      result.bounds.push_back(relative * sizes);
    }
  }
  return result;
}

}  // namespace reference
