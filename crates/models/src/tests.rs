mod building;
mod llama_cpp;
mod oracle;
mod recipes;
