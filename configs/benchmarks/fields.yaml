# The default preset on 40 graphs of the network corpus, by the precision of its lists:
#   link-moe benchmark --config configs/benchmarks/fields.yaml
# Names are looked up under $LINK_MOE_DATA. No default was tuned on these graphs, or on others of their families.
seeds: [0]
metrics: [precision, precision@100, expected_mrr]
methods:
  mixture: mixture
  without ranker: {method: mixture, options: {without: [ranker]}}
  without pretrained: {method: mixture, options: {without: [pretrained]}}
  without ease: {method: mixture, options: {without: [ease]}}
  without gfcf: {method: mixture, options: {without: [gfcf]}}
  without rp3beta: {method: mixture, options: {without: [rp3beta]}}
  without spectral: {method: mixture, options: {without: [spectral]}}
  without als: {method: mixture, options: {without: [als]}}
  without itemknn: {method: mixture, options: {without: [itemknn]}}
  without popularity: {method: mixture, options: {without: [popularity]}}
  without heuristics: {method: mixture, options: {without: [cn, aa, ra, sp, katz, ppr]}}
datasets:
  # Biology
  - corpus/BioGrid-Affinity-Capture-Luminescence.txt.gz
  - corpus/BioGrid-Biochemical-Activity.txt.gz
  - corpus/BioGrid-Candida-Albicans-Sc5314.txt.gz
  - corpus/BioGrid-Co-Crystal-Structure.txt.gz
  - corpus/BioGrid-Co-Localization.txt.gz
  - corpus/BioGrid-Fret.txt.gz
  - corpus/BioGrid-Far-Western.txt.gz
  - corpus/BioGrid-Human-Immunodeficiency-Virus-1.txt.gz
  - corpus/mousebrain.txt.gz
  - corpus/ratbrain.txt.gz
  - corpus/rhesusbrain.txt.gz
  # Infrastructure
  - corpus/as20000102.txt.gz
  - corpus/autobahn.txt.gz
  - corpus/exnet-water.txt.gz
  - corpus/minnesota.txt.gz
  - corpus/muenchen-bahn.txt.gz
  # Social and economic
  - corpus/CoW-interstate.txt.gz
  - corpus/EU-email-core.txt.gz
  - corpus/Opsahl-forum.txt.gz
  - corpus/advogato.txt.gz
  - corpus/bergen.txt.gz
  - corpus/boards_gender_1m.txt.gz
  - corpus/boards_gender_2m.txt.gz
  - corpus/hypertext_2009.txt.gz
  - corpus/ia-reality.txt.gz
  - corpus/infectious.txt.gz
  - corpus/moreno_health.txt.gz
  - corpus/photoviz_dynamic.txt.gz
  - corpus/soc-hamsterster.txt.gz
  - corpus/wafa-eies.txt.gz
  - corpus/windsurfers.txt.gz
  - corpus/capitalist.txt.gz
  # Language, software and the web
  - corpus/ODLIS.txt.gz
  - corpus/word_adjacencies.txt.gz
  - corpus/StackOverflow-tags.txt.gz
  - corpus/codeminer.txt.gz
  - corpus/web-california.txt.gz
  - corpus/wikipedia-norm.txt.gz
  # Bayesian networks
  - corpus/munin.txt.gz
  - corpus/pigs.txt.gz
